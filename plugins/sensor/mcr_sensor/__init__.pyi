from .fusion import SensorFusion as SensorFusion
