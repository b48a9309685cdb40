<!-- A 12 kg quadruped with twelve position servos and a home keyframe. -->
<mujoco model="quadruped">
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
    <joint axis="0 1 0" armature="0.01" damping="0.2"/>
    <geom type="capsule" contype="0" conaffinity="0" friction="0.9" rgba="0.25 0.27 0.3 1"/>
    <position kp="45" kv="1" forcerange="-25 25" inheritrange="1"/>
    <default class="roll">
      <joint axis="1 0 0" range="-0.6 0.6"/>
      <geom type="sphere" size="0.04" mass="0.5"/>
    </default>
    <default class="thigh">
      <joint range="-0.6 2.2"/>
      <geom fromto="0 0 0 0 0 -0.2" size="0.022" mass="0.8" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="shin">
      <joint range="-2.6 -0.6"/>
      <geom fromto="0 0 0 0 0 -0.2" size="0.013" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" pos="0 0 -0.2" size="0.022" mass="0.05" contype="1"/>
    </default>
  </default>
  <worldbody>
    <light directional="true" pos="0 0 3" dir="-0.3 0.3 -1" diffuse="0.5 0.5 0.5" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.43">
      <freejoint/>
      <geom type="box" size="0.21 0.075 0.05" mass="5.7" contype="1" rgba="0.9 0.55 0.15 1"/>
      <geom type="box" size="0.035 0.045 0.03" pos="0.24 0 0.03" mass="0.3"/>
      <body name="front_left_hip" pos="0.18 0.1 0">
        <joint name="front_left_roll" class="roll"/>
        <geom class="roll"/>
        <body name="front_left_thigh" pos="0 0.03 0">
          <joint name="front_left_pitch" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.2">
            <joint name="front_left_knee" class="shin"/>
            <geom class="shin"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.18 -0.1 0">
        <joint name="front_right_roll" class="roll"/>
        <geom class="roll"/>
        <body name="front_right_thigh" pos="0 -0.03 0">
          <joint name="front_right_pitch" class="thigh"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.2">
            <joint name="front_right_knee" class="shin"/>
            <geom class="shin"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.18 0.1 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom class="roll"/>
        <body name="rear_left_thigh" pos="0 0.03 0">
          <joint name="rear_left_pitch" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_left_shin" pos="0 0 -0.2">
            <joint name="rear_left_knee" class="shin"/>
            <geom class="shin"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.18 -0.1 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom class="roll"/>
        <body name="rear_right_thigh" pos="0 -0.03 0">
          <joint name="rear_right_pitch" class="thigh"/>
          <geom class="thigh"/>
          <body name="rear_right_shin" pos="0 0 -0.2">
            <joint name="rear_right_knee" class="shin"/>
            <geom class="shin"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="front_left_roll" joint="front_left_roll"/>
    <position name="front_left_pitch" joint="front_left_pitch"/>
    <position name="front_left_knee" joint="front_left_knee"/>
    <position name="front_right_roll" joint="front_right_roll"/>
    <position name="front_right_pitch" joint="front_right_pitch"/>
    <position name="front_right_knee" joint="front_right_knee"/>
    <position name="rear_left_roll" joint="rear_left_roll"/>
    <position name="rear_left_pitch" joint="rear_left_pitch"/>
    <position name="rear_left_knee" joint="rear_left_knee"/>
    <position name="rear_right_roll" joint="rear_right_roll"/>
    <position name="rear_right_pitch" joint="rear_right_pitch"/>
    <position name="rear_right_knee" joint="rear_right_knee"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.301 1 0 0 0  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"
         ctrl="0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6  0 0.8 -1.6"/>
  </keyframe>
</mujoco>
