# A four-legged robot learns to follow commands of speed and turn, from its IMU and joints alone. Estimate: 2 minutes.
algorithm: ppo
env: {id: raywm/quadruped.xml, kwargs: {task: joystick}}
stop: {minutes: 2}
