# A six-legged robot on torque motors learns to follow commands of speed and turn, from its IMU and joints alone.
algorithm: ppo
env: {id: raywm/hexapod.xml, kwargs: {task: joystick}}
stop: {minutes: 2}
