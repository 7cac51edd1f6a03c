"""Running OpenLDAP's server: the private directory, an index, or a site's own."""
