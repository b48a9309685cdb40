# A recurrent controller on 128×128 grey frames of a Genesis shooter, by OpenES. Needs the retro extra.
algorithm: world-models
env: {id: "retro:Airstriker-Genesis-v0", max_steps: 1200}
stop: {env_steps: 4e5}
frames: {size: 128, grey: true, action_repeat: 4}
collect: {episodes: 16, hold: 4}
world_model: {latent: 32, width: 8, vae: {batches: 300, batch: 32, sprite_weight: 1}}
features: [z]
policy: {kind: rnn, hidden: [32]}
search: {method: openes, population: 16, sigma: 0.1, learning_rate: 0.03}
eval: {every: 4, episodes: 6}
