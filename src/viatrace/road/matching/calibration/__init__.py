"""What is fitted to a fleet before it is matched: noise, faults in the map, and costs."""
