# Labels the bundled recording as what it is.
version: 1
site: DEMO-RECORDING
host: demo.example.org
validity: 1d
