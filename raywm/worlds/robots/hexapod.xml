<!-- A 5 kg hexapod with sprawling legs, twelve torque motors and no keyframe. -->
<mujoco model="hexapod">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.4 0.4 0.4"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.6 0.75 0.9" rgb2="1 1 1" width="32" height="32"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.8 0.78" rgb2="0.68 0.69 0.7" width="64" height="64"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2"/>
  </asset>
  <default>
    <joint armature="0.006" damping="0.1"/>
    <geom type="capsule" size="0.014" contype="0" conaffinity="0" friction="0.9" rgba="0.25 0.27 0.3 1"/>
    <motor gear="8" ctrlrange="-1 1"/>
    <default class="swing">
      <joint axis="0 0 1" range="-0.7 0.7"/>
      <geom type="sphere" size="0.026" mass="0.15"/>
    </default>
    <default class="lift">
      <joint axis="1 0 0" range="-0.7 0.7"/>
    </default>
    <default class="femur">
      <geom fromto="0 0 0 0 0.14 0.02" mass="0.1" rgba="0.2 0.55 0.6 1"/>
    </default>
    <default class="tibia">
      <geom fromto="0 0.14 0.02 0 0.2 -0.15" size="0.009" mass="0.06"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0.2 -0.15" size="0.016" mass="0.02" contype="1"/>
    </default>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 3" dir="-0.3 0.3 -1" diffuse="0.5 0.5 0.5" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.17">
      <freejoint/>
      <geom type="ellipsoid" size="0.27 0.1 0.045" mass="2.9" contype="1" rgba="0.2 0.55 0.6 1"/>
      <geom type="sphere" size="0.04" pos="0.27 0 0.015" mass="0.1"/>
      <body name="front_left_hip" pos="0.19 0.07 0" euler="0 0 -0.25">
        <joint name="front_left_swing" class="swing"/>
        <geom class="swing"/>
        <body name="front_left_leg">
          <joint name="front_left_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="front_left_foot" class="foot"/>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.07 0" euler="0 0 3.3916">
        <joint name="front_right_swing" class="swing"/>
        <geom class="swing"/>
        <body name="front_right_leg">
          <joint name="front_right_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="front_right_foot" class="foot"/>
        </body>
      </body>
      <body name="middle_left_hip" pos="0 0.1 0" euler="0 0 0">
        <joint name="middle_left_swing" class="swing"/>
        <geom class="swing"/>
        <body name="middle_left_leg">
          <joint name="middle_left_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="middle_left_foot" class="foot"/>
        </body>
      </body>
      <body name="middle_right_hip" pos="0 -0.1 0" euler="0 0 3.1416">
        <joint name="middle_right_swing" class="swing"/>
        <geom class="swing"/>
        <body name="middle_right_leg">
          <joint name="middle_right_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="middle_right_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.07 0" euler="0 0 0.25">
        <joint name="rear_left_swing" class="swing"/>
        <geom class="swing"/>
        <body name="rear_left_leg">
          <joint name="rear_left_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="rear_left_foot" class="foot"/>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.07 0" euler="0 0 2.8916">
        <joint name="rear_right_swing" class="swing"/>
        <geom class="swing"/>
        <body name="rear_right_leg">
          <joint name="rear_right_lift" class="lift"/>
          <geom class="femur"/>
          <geom class="tibia"/>
          <geom name="rear_right_foot" class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="front_left_swing" joint="front_left_swing"/>
    <motor name="front_left_lift" joint="front_left_lift"/>
    <motor name="front_right_swing" joint="front_right_swing"/>
    <motor name="front_right_lift" joint="front_right_lift"/>
    <motor name="middle_left_swing" joint="middle_left_swing"/>
    <motor name="middle_left_lift" joint="middle_left_lift"/>
    <motor name="middle_right_swing" joint="middle_right_swing"/>
    <motor name="middle_right_lift" joint="middle_right_lift"/>
    <motor name="rear_left_swing" joint="rear_left_swing"/>
    <motor name="rear_left_lift" joint="rear_left_lift"/>
    <motor name="rear_right_swing" joint="rear_right_swing"/>
    <motor name="rear_right_lift" joint="rear_right_lift"/>
  </actuator>
</mujoco>
