"""From the text of a PTX file to its syntax tree."""
