"""`python -m kmeans_spark` is the `kmeans-spark` program."""

from kmeans_spark.cli.main import program

program()
