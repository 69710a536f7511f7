"""`Tensor`, its storage, views, writes and promotion: what every function stands on."""
