/* Every family's encoders, for the code that feeds them. */
#ifndef GK_QUANT_KERNELS_FORMATS_ENCODE_H
#define GK_QUANT_KERNELS_FORMATS_ENCODE_H

#include "quant/kernels/formats/codebook_encode.h"
#include "quant/kernels/formats/float_encode.h"
#include "quant/kernels/formats/fp4_encode.h"
#include "quant/kernels/formats/iq4_encode.h"
#include "quant/kernels/formats/k_encode.h"
#include "quant/kernels/formats/legacy_encode.h"
#include "quant/kernels/formats/list.h"
#include "quant/kernels/formats/ternary_encode.h"
#include "quant/kernels/search/importance.h"

typedef void block_encoder(lane_block *b);

#endif
