world: {height: 8, width: 10, step_time: 0.1}

robot:
  - kinematics: {name: diff}
    shape: {name: circle, radius: 0.18}
    state: [2, 2, 0.3]
    sensors:
      - {name: lidar2d, range_max: 8, angle_range: 4.71, number: 271, noise: true, std: 0.01}

obstacle:
  - shape: {name: linestring, vertices: [[0.1, 0.1], [9.9, 0.1], [9.9, 7.9], [0.1, 7.9], [0.1, 0.1]]}
    state: [0, 0, 0]
  - shape: {name: circle, radius: 0.6}
    state: [6, 3.2, 0]
  - shape: {name: rectangle, length: 1.5, width: 0.8}
    state: [3, 5.5, 0.4]
