// Winograd's F(2, 3) and F(4, 3). A tile of TILE × TILE outputs comes from POINTS × POINTS products, each of which is
// one batch of a matrix product over [channels, tiles].

CHOICE(10, TILE);
PARAMETER(11, point_quads); // quads of channels in each batch, padding included

const int POINTS = TILE + 2;

int tiles_across() { return divide_up(y_width, TILE); }
ivec2 tile_corner(int tile) { return cell_at(tile, tiles_across()) * TILE; }

vec4 grid[6][6];

void transform(inout vec4 line[6]);

// Transforms the rows of the grid, then the first `columns` columns.
void transform_grid(int columns) {
    [[unroll]] for (int row = 0; row < POINTS; row++) transform(grid[row]);
    [[unroll]] for (int column = 0; column < columns; column++) {
        vec4 line[6];
        [[unroll]] for (int row = 0; row < POINTS; row++) line[row] = grid[row][column];
        transform(line);
        [[unroll]] for (int row = 0; row < POINTS; row++) grid[row][column] = line[row];
    }
}
