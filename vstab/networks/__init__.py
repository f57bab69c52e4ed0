"""Coarse-Net, Fine-Net and Margin-Net: their inputs, layers, weights files and inference backends."""
