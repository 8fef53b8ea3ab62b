"""Face detection, landmark fitting and tracking."""
