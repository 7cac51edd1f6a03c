from gisfarm.cli import warn as warn  # FORWARD
from gisfarm.cli._arguments import checked as checked
from gisfarm.formats import counted as counted
from gisfarm.formats import named_clusters as named_clusters
