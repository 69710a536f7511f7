import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from common import normal, seed_weights, tolerance
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def job_ppo_learns_logs_saves_and_loads(folder):
    options = {"n_steps": 256, "learning_rate": 2e-3, "n_epochs": 5, "tensorboard_log": str(folder), "seed": 0}
    model = sb3.PPO("MlpPolicy", "CartPole-v1", **options).learn(4096)
    model.save(folder / "ppo")
    loaded = sb3.PPO.load(folder / "ppo", gymnasium.make("CartPole-v1"))
    states, judge = normal(50, 4).numpy(), Monitor(gymnasium.make("CartPole-v1"))
    judge.reset(seed=0)
    log = EventAccumulator(str(folder / "PPO_1")).Reload()
    lengths = [event.value for event in log.Scalars("rollout/ep_len_mean")]
    facts = [
        evaluate_policy(loaded, judge, 3)[0] > 100,  # Random actions last for about 22 steps.
        lengths[-1] > 1.5 * lengths[0],
        np.array_equal(*(agent.predict(states, deterministic=True)[0] for agent in (model, loaded))),
        loaded.learn(256).num_timesteps == 256,
    ]
    assert all(facts), (facts, lengths)
    return sorted(log.Tags()["scalars"]), [event.step for event in log.Scalars("train/loss")]


@tolerance(1e-3)
def job_ppo_update_on_given_experience(folder):
    model = sb3.PPO("MlpPolicy", "Pendulum-v1", n_steps=32, batch_size=16, n_epochs=2, seed=0)
    model.set_logger(configure(None, []))
    seed_weights(model.policy)
    for step in range(32):
        state, action = normal(1, 3, seed=step), normal(1, 1, seed=100 + step)
        with torch.no_grad():
            value, log_prob, _ = model.policy.evaluate_actions(state, action)
        model.rollout_buffer.add(
            state.numpy(), action.numpy(), action[0].numpy(), np.array([step == 0]), value, log_prob
        )
    model.rollout_buffer.compute_returns_and_advantage(value, np.array([False]))
    model.train()
    return model.policy.state_dict(), model.logger.name_to_value["train/value_loss"]


def job_off_policy_agents_save_and_load(folder):
    results = {}
    for kind, name in ((sb3.DQN, "CartPole-v1"), (sb3.SAC, "Pendulum-v1"), (sb3.TD3, "Pendulum-v1")):
        model = kind(
            "MlpPolicy", name, buffer_size=100, learning_starts=20, batch_size=8, policy_kwargs={"net_arch": [8]}
        )
        seed_weights(model.learn(40).policy)
        model.save(folder / kind.__name__)
        states = normal(5, *model.observation_space.shape).numpy()
        results[kind.__name__] = kind.load(folder / kind.__name__).predict(states, deterministic=True)[0]
    return results
