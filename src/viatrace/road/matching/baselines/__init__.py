"""The classic matchers that the road paper measures itself against."""
