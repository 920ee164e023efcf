"""The models of time: seasonal profiles, the autoregression and kriging."""
