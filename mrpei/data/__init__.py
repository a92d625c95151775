"""Tables in, checked and labelled; and a simulated country whose truth is known."""
