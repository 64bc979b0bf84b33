"""Entry point for spark-submit. It takes the arguments of `kmeans-spark fit`."""

import sys

from kmeans_spark.cli.main import program

if __name__ == "__main__":
    program(["fit", *sys.argv[1:]])
