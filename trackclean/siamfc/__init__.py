"""SiamFC, the fully convolutional Siamese tracker, and its training."""
