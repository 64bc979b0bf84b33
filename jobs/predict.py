"""Entry point for spark-submit. It takes the arguments of `kmeans-spark predict`."""

import sys

from kmeans_spark.cli.main import program

if __name__ == "__main__":
    program(["predict", *sys.argv[1:]])
