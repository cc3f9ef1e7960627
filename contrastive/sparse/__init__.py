"""An encoder that is learnt by sparse coding, with no back-propagation."""
