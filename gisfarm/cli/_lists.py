from gisfarm.cli._arguments import add_list as add_list  # FORWARD
