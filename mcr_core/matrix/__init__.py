"""The domain of plain matrices: `BlendImputer`, its task, its view and its sampler."""
