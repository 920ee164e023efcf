"""From a frame to readings in time order, their kinds of gap and their linear model."""
