"""The default matcher, whose anchors, candidates and roads the other matchers share."""
