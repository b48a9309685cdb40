"""Ray actors: rollout workers, model servers, and where they are placed."""
