/* Every family's encoders, for the code that feeds them. */
#ifndef GK_QUANT_FORMATS_ENCODE_H
#define GK_QUANT_FORMATS_ENCODE_H

#include "quant/formats/codebook_encode.h"
#include "quant/formats/float_encode.h"
#include "quant/formats/fp4_encode.h"
#include "quant/formats/iq4_encode.h"
#include "quant/formats/k_encode.h"
#include "quant/formats/legacy_encode.h"
#include "quant/formats/list.h"
#include "quant/formats/ternary_encode.h"
#include "quant/search/importance.h"

typedef void block_encoder(lane_block *b);

#endif
