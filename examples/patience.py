"""A watcher that ends a trial which has stopped improving."""


class Patience:
    def __init__(self, validations=5):
        self.validations = validations
        self.returns = {}  # One watcher sees all the run's trials.

    def on_row(self, trial, row):
        if row["eval_return"] is None:
            return False
        returns = self.returns.setdefault(trial.status.id, [])
        returns.append(row["eval_return"])
        since_best = len(returns) - 1 - returns.index(max(returns))
        return since_best >= self.validations

    def on_end(self, trial):
        print(trial.status.reason, trial.status.best_return)
