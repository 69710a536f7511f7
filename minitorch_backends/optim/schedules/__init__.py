"""The learning-rate schedules by family. Users find them in `lr_scheduler`."""
