"""The default transition model, which allows for aggregation bias and pools across areas.

Each module builds on those before it: settings, prior, terms, kernel, area, posterior, evidence,
survey, pooling, tables, fit.
"""
