"""What is learnt by running a model: profiles, differences, findings and fixes."""
