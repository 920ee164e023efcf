"""The autoencoders, and the batches that they are trained on."""
