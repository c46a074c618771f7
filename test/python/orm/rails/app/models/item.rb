# frozen_string_literal: true

# Like any Rails model, this has whichever columns its table has.
class Item < ActiveRecord::Base
end
