"""Tables, figures and the HTML page, all made from finished cells."""
