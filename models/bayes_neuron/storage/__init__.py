"""The saved model: its schema, the migrations of older formats, and the netCDF file."""
