"""A search with Optuna, which prunes poor trials through a callback. Needs `pip install optuna`.

python optuna_search.py
"""

import tempfile

import optuna

import agent


def objective(trial: optuna.Trial) -> float:
    def report(record):
        if record["kind"] == "eval":
            trial.report(record["mean"], record["step"])
            return not trial.should_prune()  # False saves the run and stops it
        return True

    with tempfile.TemporaryDirectory() as folder:
        run = agent.train(
            env="CartPole-v1",
            steps=6000,
            lr=trial.suggest_float("lr", 1e-5, 1e-2, log=True),
            n_step=trial.suggest_int("n_step", 1, 10),
            eval={"every": 2000},
            cores=1,
            run=folder,
            callbacks=[report],
        )
        if not run.finished:
            raise optuna.TrialPruned
        return [record["mean"] for record in run.metrics() if record["kind"] == "eval"][-1]


if __name__ == "__main__":
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(objective, n_trials=6)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"Pruned {len(pruned)} of {len(study.trials)} trials.")
    print(f"Best score {study.best_value:.1f}, with {study.best_params}")
