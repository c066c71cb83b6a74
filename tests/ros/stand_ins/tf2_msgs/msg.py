"""Where ROS has no tf2_msgs, one TransformStamped travels as a TFMessage of one transform."""

from geometry_msgs.msg import TransformStamped as TFMessage


def _become(message, transforms):
    (one,) = transforms
    for name in ("header", "child_frame_id", "transform"):
        setattr(message, name, getattr(one, name))


TFMessage.transforms = property(lambda message: [message], _become)
_FIELDS = TFMessage.get_fields_and_field_types()
_FIELDS["transforms"] = "sequence<geometry_msgs/TransformStamped>"
TFMessage.get_fields_and_field_types = staticmethod(lambda: _FIELDS)
