"""Sliding-window detection on any feature map: pyramids, window scoring, hard negative mining."""
