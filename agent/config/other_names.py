"""Our keys, for people who type those of Stable-Baselines3 or of CleanRL."""

_OURS = {
    "env_id": "env",
    "policy": "recipe, which is chosen from the observation",
    "policy_kwargs": "network.*, as in network.hidden and network.layers",
    "net_arch": "network.hidden and network.layers",
    "total_timesteps n_timesteps": "steps",
    "learning_rate": "lr",
    "learning_starts": "warmup",
    "buffer_size": "memory.capacity",
    "optimize_memory_usage": "memory.frames; each frame is stored once in any case",
    "train_freq train_frequency": "update_every, the steps for each update",
    "gradient_steps": "update_every, the steps for each update: train_freq / gradient_steps",
    "target_update_interval target_network_frequency": "target_every, counted in updates",
    "tau": "target_every: the target network is copied whole, every so many updates",
    "exploration_initial_eps start_e": "epsilon.start",
    "exploration_final_eps end_e": "epsilon.end",
    "exploration_fraction": "epsilon.steps, which counts steps",
    "max_grad_norm": "optimizer.clip",
    "n_steps": "n_step",
    "n_envs num_envs": "envs",
    "frame_stack": "game.stack",
    "env_wrapper": "wrappers",
    "n_atoms": "loss.atoms",
    "v_min": "loss.low",
    "v_max": "loss.high",
    "eval_freq": "eval.every",
    "n_eval_episodes": "eval.episodes",
    "save_freq save_model": "snapshot.every",
    "tensorboard_log exp_name": "run, whose folder gets TensorBoard's files",
    "callback track wandb_project_name": "callbacks",
    "capture_video": "video=, a key of eval",
    "upload_model hf_entity": "export to=FOLDER/",
    "screen sweep": "a key of sweeps, which need -m",
}


def ours(name: str) -> str | None:
    spelt = name.strip("-").replace("-", "_")
    return next((key for theirs, key in _OURS.items() if spelt in theirs.split()), None)
