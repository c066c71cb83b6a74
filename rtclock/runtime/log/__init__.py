"""Run logs: MCAP files of ROS 2 messages. docs/logs.md gives the format."""
