"""ClusterCockpit's job archive, both ways."""
