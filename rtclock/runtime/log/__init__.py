"""Run logs: MCAP files of ROS 2 messages. docs/logs.md lists the topics, and format.py the rest."""
