"""Forecasts from a previous result, with a survey, declared results or both."""
