"""Entry point for spark-submit. It takes the arguments of `kmeans-spark predict`."""

import sys

from kmeans_spark.cli.main import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
