"""Measurements that certify nothing."""
