"""The nested latent class model for people in households (Hu, Reiter and Wang, 2018; Akande et al., 2019)."""
