# The S3 server of the tests and the benchmark.
dependencies:
  - minio-server=2025.01.20.14.49.07
