"""Infrastructure for the Gibbs samplers and their posteriors, which take codes and compiled rules, not tables."""
