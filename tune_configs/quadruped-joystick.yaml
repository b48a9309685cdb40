# A four-legged robot learns to follow commands of speed and turn, from its IMU and joints alone.
algorithm: ppo
env: {id: raywm/quadruped.xml, kwargs: {task: joystick}}
stop: {minutes: 2}
