"""Tables and stored plans, as files under the data folder."""
