// The gradients of all inputs but v. Each head has its own. What belongs to a whole head leaves a term for each key, or in the
// chunked form for each eight.

#arguments
#import matrix_state/gradient name=d_q upper=D_Q slot=8 chunked=$chunked
#import matrix_state/gradient name=d_k upper=D_K slot=9 chunked=$chunked
#import matrix_state/gradient name=d_decay upper=D_DECAY slot=10 chunked=$chunked
#import matrix_state/gradient name=d_beta upper=D_BETA slot=11 chunked=$chunked
#import matrix_state/gradient name=d_a upper=D_A slot=12 chunked=$chunked
#import matrix_state/gradient name=d_b upper=D_B slot=13 chunked=$chunked
