import diffusers
import torch
from common import normal, seed_weights, tolerance
from torch.nn import functional as F

SIZES = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4, "sample_size": 8}


def small_unet():
    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    return seed_weights(diffusers.UNet2DModel(**SIZES, **blocks))


@tolerance(1e-3)
def job_train_save_load_and_sample(folder):
    model, scheduler, losses = small_unet(), diffusers.DDPMScheduler(100), []
    model.enable_gradient_checkpointing()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    average = diffusers.EMAModel(model.parameters())
    for step in range(3):
        noise, times = normal(2, 3, 8, 8, seed=step + 1), torch.tensor([5, 60])
        losses.append(F.mse_loss(model(scheduler.add_noise(normal(2, 3, 8, 8), noise, times), times).sample, noise))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
        average.step(model.parameters())
    average.copy_to(model.parameters())
    diffusers.DDPMPipeline(model.eval(), scheduler).save_pretrained(folder / "pipeline")
    model.save_pretrained(folder / "pickled", safe_serialization=False)
    pipeline = diffusers.DDPMPipeline.from_pretrained(folder / "pipeline")
    unpickled = diffusers.UNet2DModel.from_pretrained(folder / "pickled", use_safetensors=False)
    draw = lambda seed: pipeline(2, torch.Generator().manual_seed(seed), 3, output_type="np").images
    return {
        "losses": torch.stack(losses),
        "loaded": [each(normal(1, 3, 8, 8), 7).sample for each in (pipeline.unet, unpickled)],
        "drawn": [draw(0).shape, bool((draw(0) == draw(0)).all()), bool((draw(0) == draw(1)).all())],
        "picture": pipeline(num_inference_steps=2).images[0].size,
    }


@tolerance(1e-3)
@torch.no_grad()
def job_schedulers(folder):
    model, results = small_unet().eval(), {}
    for name in (
        "DDIM",
        "PNDM",
        "EulerDiscrete",
        "HeunDiscrete",
        "LMSDiscrete",
        "DPMSolverMultistep",
        "UniPCMultistep",
    ):
        scheduler = getattr(diffusers, f"{name}Scheduler")()
        scheduler.set_timesteps(5)
        sample = normal(1, 3, 8, 8) * scheduler.init_noise_sigma
        for time in scheduler.timesteps:
            noise = model(scheduler.scale_model_input(sample, time), time).sample
            sample = scheduler.step(noise, time, sample).prev_sample
        results[name] = sample
    return results


@tolerance(1e-3)
def job_latent_diffusion(folder):
    unet = diffusers.UNet2DConditionModel(
        **SIZES,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
    )
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    vae = seed_weights(diffusers.AutoencoderKL(**SIZES, **blocks))
    seed_weights(unet).save_pretrained(folder)
    unet = diffusers.UNet2DConditionModel.from_pretrained(folder)
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    pipeline = diffusers.StableDiffusionPipeline(vae, None, None, unet, scheduler, None, None, None, False)
    latents = vae.encode(normal(1, 3, 16, 16)).latent_dist.mode().detach()
    prompts = {"prompt_embeds": normal(1, 5, 8), "negative_prompt_embeds": normal(1, 5, 8, seed=1)}
    return [latents, pipeline(**prompts, latents=latents, num_inference_steps=3, output_type="np").images]
